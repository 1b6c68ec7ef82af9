#include "runtime/protocol/host_environment.h"

#include <fstream>
#include <thread>

#include "core/support/text.h"

namespace routerlab {

Environment host_environment() {
  Environment environment;
  environment.no_gpu_reason = "no tier needed one";
  environment.cpu = "unknown CPU";
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (line.starts_with("model name")) {
      environment.cpu = trimmed(std::string_view(line).substr(line.find(':') + 1));
      break;
    }
  }
  environment.threads = static_cast<int>(std::thread::hardware_concurrency());
  environment.versions["routerlab"] = ROUTERLAB_VERSION;
  return environment;
}

}  // namespace routerlab
