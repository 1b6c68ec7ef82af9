#include "core/support/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <optional>
#include <random>

namespace routerlab {
namespace {

namespace fs = std::filesystem;

std::atomic<const char*> unfinished_file{nullptr};
std::atomic<const char*> temporary_folder{nullptr};

bool is_pipe_or_device(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(fs::status(path, ignored));
}

// A file such as a job's log has other writers, and must be neither replaced nor opened anew. Ours close on exec.
std::optional<int> inherited_descriptor(const fs::path& path) {
  struct stat wanted {};
  if (stat(path.c_str(), &wanted) != 0) return std::nullopt;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd", ignored)) {
    const int descriptor = std::stoi(entry.path().filename());
    struct stat held {};
    if (fstat(descriptor, &held) == 0 && held.st_dev == wanted.st_dev && held.st_ino == wanted.st_ino &&
        fcntl(descriptor, F_GETFD) == 0 && (fcntl(descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY) {
      return descriptor;
    }
  }
  return std::nullopt;
}

bool is_stream(const fs::path& path) { return is_pipe_or_device(path) || inherited_descriptor(path); }

fs::path resolved(const fs::path& path, std::error_code& error) {
  return fs::weakly_canonical(fs::absolute(path, error), error);
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code error;
  if (fs::exists(a, error)) return fs::equivalent(a, b, error);
  return resolved(a, error) == resolved(b, error) && !error;
}

// Opens `destination`, does the work and closes it. Errors name `path`.
template <class Work>
void with_open_file(const fs::path& destination, int flags, const fs::path& path, Work work) {
  const int descriptor = open(destination.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666);
  if (descriptor < 0) throw cannot_write(path, errno);
  const int failure = work(descriptor) ? 0 : errno;
  if (close(descriptor) != 0 || failure != 0) throw cannot_write(path, failure != 0 ? failure : errno);
}

bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = write(descriptor, text.data(), text.size());
    if (written < 0 && errno != EINTR) return false;
    text.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return true;
}

}  // namespace

Error cannot_write(const fs::path& path, int error_number) {
  const bool full = error_number == ENOSPC || error_number == EDQUOT;
  return bad_input("cannot write {}: {}. {}", path.string(), std::strerror(error_number),
                   full ? "The disk is full: free some space, or choose another" : "Choose another path");
}

AtomicFile::AtomicFile(const fs::path& target) {
  std::error_code error;
  target_ = resolved(target, error);  // through a link, so that the link stays one
  if (error || fs::is_directory(target_, error) || is_stream(target) || !target_.has_filename()) {
    throw bad_input("cannot write '{}': it is not a plain file's path. Name a file", target.string());
  }
  struct stat old {};
  const bool replaces = stat(target_.c_str(), &old) == 0;
  if (replaces && access(target_.c_str(), W_OK) != 0) throw cannot_write(target, errno);
  // Process ids repeat on the nodes that share a folder.
  std::random_device random;
  temporary_ = target_.parent_path() / fmt::format(".routerlab-{:08x}{:08x}.partial", random(), random());
  unfinished_file = temporary_.c_str();
  try {
    with_open_file(temporary_, O_CREAT | O_EXCL, target, [&](int descriptor) {
      if (!replaces) return true;
      // Only root can give a file away, and some file systems keep neither.
      if (fchown(descriptor, old.st_uid, old.st_gid) != 0) std::ignore = fchown(descriptor, -1, old.st_gid);
      fchmod(descriptor, (old.st_mode & ACCESSPERMS) | S_IWUSR);
      return true;
    });
  } catch (const Error&) {
    discard_unfinished_file();
    throw;
  }
}

AtomicFile::~AtomicFile() { discard_unfinished_file(); }

void AtomicFile::commit() {
  // A network file system may tell of a full disk only now.
  with_open_file(temporary_, 0, target_, [](int descriptor) { return fsync(descriptor) == 0 || errno == EINVAL; });
  if (rename(temporary_.c_str(), target_.c_str()) != 0) throw cannot_write(target_, errno);
}

void discard_unfinished_file() noexcept {
  if (const char* path = unfinished_file.exchange(nullptr)) unlink(path);
}

void require_new_outputs(const std::vector<std::string>& outputs, const std::vector<std::string>& inputs) {
  for (auto path = outputs.begin(); path != outputs.end(); ++path) {
    if (path->empty() || is_pipe_or_device(*path)) continue;
    const auto is_this_one = [&](const std::string& other) { return !other.empty() && is_same_file(*path, other); };
    if (std::ranges::any_of(inputs, is_this_one))
      throw bad_input("{} is an input of this run, and would be lost: choose another path", *path);
    if (is_stream(*path)) continue;
    if (std::any_of(outputs.begin(), path, is_this_one))
      throw bad_input("{} is named for two outputs: give each a file of its own", *path);
    const AtomicFile trial(*path);
  }
}

void write_text_file(const fs::path& path, std::string_view text) {
  const auto write_text = [&](int descriptor) { return write_all(descriptor, text); };
  if (const std::optional<int> descriptor = inherited_descriptor(path)) {
    std::fflush(stdout);
    if (!write_text(*descriptor)) throw cannot_write(path, errno);
  } else if (is_pipe_or_device(path)) {
    with_open_file(path, 0, path, write_text);
  } else {
    AtomicFile file(path);
    with_open_file(file.temporary_path(), 0, path, write_text);
    file.commit();
  }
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
