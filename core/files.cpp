#include "core/files.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <iterator>

#include "core/error.h"

namespace routerlab {
namespace {

namespace fs = std::filesystem;

std::atomic<const char*> unfinished_file{nullptr};
std::atomic<const char*> temporary_folder{nullptr};

Error cannot_write(const fs::path& path) {
  return bad_input("cannot write {}: {}. Choose another path", path.string(), std::strerror(errno));
}

bool is_pipe_or_device(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(fs::status(path, ignored));
}

}  // namespace

AtomicFile::AtomicFile(const fs::path& target) {
  std::error_code error;
  // Through a link, so that the link stays one.
  target_ = fs::weakly_canonical(fs::absolute(target, error), error);
  if (error || fs::is_directory(target_, error) || is_pipe_or_device(target_) || !target_.has_filename()) {
    throw bad_input("cannot write '{}': it is not a plain file's path. Name a file", target.string());
  }
  temporary_ = target_.parent_path() / fmt::format(".routerlab-{}.partial", getpid());
  unfinished_file = temporary_.c_str();
  const int descriptor = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
  if (descriptor < 0) {
    unfinished_file = nullptr;
    throw cannot_write(target);
  }
  close(descriptor);
}

AtomicFile::~AtomicFile() { discard_unfinished_file(); }

void AtomicFile::commit() {
  if (rename(temporary_.c_str(), target_.c_str()) != 0) throw cannot_write(target_);
}

void discard_unfinished_file() noexcept {
  if (const char* path = unfinished_file.exchange(nullptr)) unlink(path);
}

void require_writable(const fs::path& path) {
  if (!is_pipe_or_device(path)) const AtomicFile trial(path);
}

void write_text_file(const fs::path& path, std::string_view text) {
  const auto write = [&](const fs::path& destination) {
    std::ofstream stream(destination, std::ios::binary);
    stream << text;
    stream.close();
    if (!stream) throw cannot_write(path);
  };
  if (is_pipe_or_device(path)) return write(path);
  AtomicFile file(path);
  write(file.temporary_path());
  file.commit();
}

std::string read_text_file(const fs::path& path, uintmax_t max_bytes) {
  std::error_code error;
  const uintmax_t size = fs::file_size(path, error);
  if (error) throw bad_input("cannot read {}: {}", path.string(), error.message());
  if (size > max_bytes) throw bad_input("{} is {} MB: the limit is {} MB", path.string(), size >> 20, max_bytes >> 20);
  std::ifstream stream(path, std::ios::binary);
  std::string text(size, '\0');
  if (!stream.read(text.data(), static_cast<std::streamsize>(size))) {
    throw bad_input("cannot read {}: {}", path.string(), std::strerror(errno));
  }
  return text;
}

TemporaryFolder::TemporaryFolder() {
  std::string name = (fs::temp_directory_path() / "routerlab-XXXXXX").string();
  if (mkdtemp(name.data()) == nullptr) {
    throw machine_unable("cannot make the folder {}: {}. Set TMPDIR", name, std::strerror(errno));
  }
  path_ = name;
  temporary_folder = path_.c_str();
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  temporary_folder = nullptr;
}

// Walking a folder allocates, which a handler must not do.
void discard_temporary_folder() noexcept {
  const char* path = temporary_folder.exchange(nullptr);
  if (path == nullptr) return;
  const pid_t remover = fork();
  if (remover == 0) {
    execl("/bin/rm", "rm", "-rf", "--", path, nullptr);
    _exit(1);
  }
  if (remover > 0) waitpid(remover, nullptr, 0);
}

fs::path installation_root() { return fs::read_symlink("/proc/self/exe").parent_path().parent_path(); }

}  // namespace routerlab
