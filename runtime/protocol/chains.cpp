#include "runtime/protocol/chains.h"

#include <map>

namespace routerlab {
namespace {

std::map<const StageInfo*, std::vector<const StageInfo*>>& chains() {
  static std::map<const StageInfo*, std::vector<const StageInfo*>> all;
  return all;
}

}  // namespace

void register_chain(const StageInfo& stage, std::vector<const StageInfo*> links) {
  chains()[&stage] = std::move(links);
}

std::vector<const StageInfo*> chained_stages(const StageInfo& stage) {
  const auto found = chains().find(&stage);
  return found == chains().end() ? std::vector<const StageInfo*>() : found->second;
}

}  // namespace routerlab
