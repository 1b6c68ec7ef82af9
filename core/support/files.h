// Writing files so that a failure or Ctrl-C leaves the old contents, and finding the files that ship with routerlab.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/support/error.h"

namespace routerlab {

// Write to temporary_path(), then commit. One at a time. A file that it replaces keeps its permissions.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& target);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  const std::filesystem::path& temporary_path() const { return temporary_; }
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path temporary_;
};

// For a signal handler: removes the AtomicFile that is being written, if any.
void discard_unfinished_file() noexcept;

// With the cause that the error number names, and its cure.
Error cannot_write(const std::filesystem::path& path, int error_number);

// Throws bad_input unless each output can be written, and is no input or other output. Call it before the work, so that
// none is lost. Empty paths are passed over, and several outputs may share a stream.
void require_new_outputs(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs = {});

// Atomic, unless the path is a stream: a pipe, a device, or a file that this process was given open, as /dev/stdout is.
void write_text_file(const std::filesystem::path& path, std::string_view text);

std::string read_text_file(const std::filesystem::path& path, uintmax_t max_bytes);

// A new empty folder that is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// For a signal handler: removes the latest TemporaryFolder, if it still exists.
void discard_temporary_folder() noexcept;

// The folder above bin/. The build tree, an installation and the Python package are laid out alike below it.
std::filesystem::path installation_root();

}  // namespace routerlab
