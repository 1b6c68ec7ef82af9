// Writing files so that a failure or Ctrl-C leaves the old contents, and finding the files that ship with routerlab.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace routerlab {

// Write to temporary_path(), then commit. One at a time.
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

// Throws bad_input if `path` cannot be written, so that a long run is not lost at its end.
void require_writable(const std::filesystem::path& path);

// Atomic for regular files. Pipes and devices, such as /dev/stdout, are written in place.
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
