// Tiers of the norm, the router and the alignment, launched one behind the other as one tier of the prologue.
#include <nlohmann/json.hpp>
#include <set>

#include "core/support/names.h"
#include "runtime/worker/call_plan.h"
#include "stages/align/tables.h"
#include "stages/prologue/info.h"
#include "stages/prologue/tiers/prologue_tier.h"

namespace routerlab {

StageTiers norm_tiers();
StageTiers route_tiers();
StageTiers align_tiers();

namespace {

// Each stage's place in a chain, with the name of its tier there. The router's may be a pair.
using Seats = std::vector<Case>;

Seats seats_of(const std::string& name) {
  std::vector<TierLink> links = parse_tier_name(name, &prologue_info()).links;
  const auto is_of = [](const TierLink& link, const StageInfo& stage) {
    return link.step.empty() ? find_registered(link.choices.front().target, &stage) != nullptr
                             : &stage_of(parse_step(link.step, "a step")) == &stage;
  };
  const auto is_file = [](const TierLink& link) {
    return link.step.empty() && find_registered(link.choices.front().target) == nullptr;
  };
  Seats seats = {{links.front().text, "norm"}, {"", "route"}};
  if (is_of(links.back(), align_info()) || (links.size() == 4 && is_file(links.back()))) {
    seats.push_back({links.back().text, align_step});
    links.pop_back();
  }
  const auto routes = [&](const TierLink& link) { return is_file(link) || is_of(link, route_info()); };
  if (links.size() < 2 || links.size() > 3 || !(is_file(links[0]) || is_of(links[0], norm_info())) ||
      !std::all_of(links.begin() + 1, links.end(), routes))
    throw bad_input("'{}' is no chain: write NORM+ROUTE or NORM+LOGITS+GATE, and then +ALIGN if you wish", name);
  seats[1].tier = links[1].text + (links.size() == 3 ? "+" + links[2].text : "");
  return seats;
}

// What each seat's tier is shown of one problem.
class Parts {
 public:
  explicit Parts(const Resident& whole)
      : problems_{Problem{whole.settings()}, routers_part(whole), Problem{whole.settings()}},
        residents_{Resident(whole, problems_[0]), Resident(whole, problems_[1]), Resident(whole, problems_[2])},
        map_(*find_tensor(whole.signature(), "expert_map")) {
    for (const char* name : {"x", "residual", "gain"})
      problems_[0].tensors.push_back(*find_tensor(whole.signature(), name));
    const auto has = [&](const char* name) { return find_tensor(whole.signature(), name) != nullptr; };
    const bool are_listed = has("hash_table") || has("given_ids");
    problems_[2].settings =
        whole.settings().with({{"has_unrouted", has("is_padding") || are_listed}, {"has_repeats", are_listed}});
  }

  // The alignment's tensors have the shapes of one batch.
  const Resident& of_seat(size_t seat, int64_t tokens) {
    if (seat == 2) {
      const align::Shape shape = align::shape_in(problems_[2].settings, tokens);
      Signature& tensors = problems_[2].tensors = align::offered_tables(shape);
      tensors.insert(tensors.begin(), {{"ids", Role::input, dense(DType::int32, tokens, shape.top_k), false}, map_});
    }
    return residents_.at(seat);
  }
  const std::array<Resident, 3>& residents() const { return residents_; }

 private:
  std::array<Problem, 3> problems_;
  std::array<Resident, 3> residents_;
  TensorSpec map_;
};

struct Link {
  PlannedStep step;
  size_t seat = 0;
  size_t workspace_offset = 0;
  bool is_stand_in = false;  // our gate, behind a tier that may return logits alone
};

struct ChainPlan {
  std::vector<Link> links;
  std::string declined;
  size_t workspace_bytes = 0;
};

class ChainTier : public Tier {
 public:
  ChainTier(const std::string& name, rl_tier_opener opener) : tiers_(stages_, opener), seats_(seats_of(name)) {
    info_ = {.stage = "prologue", .batch_invariant = true};
    std::set<Device> devices;
    for (const Case& seat : seats_) {
      const TierInfo& own = pipelines_.emplace_back(&tiers_.pipeline(seat))->info;
      if (!own.unavailable.empty() && info_.unavailable.empty()) info_.unavailable = seat.tier + ": " + own.unavailable;
      if (own.unavailable.empty() && own.stage && own.stage != seat.stage && own.stage != "logits")
        throw bad_input("in '{}', {} is a {} tier, and stands where the {} is done", name, seat.tier, *own.stage,
                        seat.stage);
      devices.insert(info_.device = own.device);
      info_.batch_invariant &= own.batch_invariant || seat.stage == align_step;
      info_.files.insert(own.files.begin(), own.files.end());
      info_.preconditions.insert(own.preconditions.begin(), own.preconditions.end());
      for (const std::string& warning : own.warnings) add_once(info_.warnings, warning);
    }
    // The prologue has no probes of these names.
    for (const char* probe :
         {"equal-scores", "rewritten-router", "most-padding", "skew", "unrouted", "all-unrouted", "repeats"})
      info_.preconditions.erase(probe);
    if (info_.unavailable.empty() && devices.size() > 1)
      throw bad_input("'{}' mixes CPU and GPU tiers: keep to one device", name);
  }

  TierInfo info() const override { return info_; }
  std::map<std::string, std::string> versions() const override { return tiers_.versions(); }

  Terms terms(const Resident& problem, const Case& which) const override {
    Parts parts(problem);
    const ChainPlan planned = plan(parts, which);
    Terms terms{problem.signature(), {}, planned.declined};
    if (!planned.declined.empty()) return terms;
    const Terms& first = planned.links.at(1).step.terms;
    terms.declaration =
        first.declaration.with({{"logits_dtype", name_of(find_tensor(first.signature, "logits")->shape.dtype)}});
    const bool has_gate = planned.links.size() > 2 && planned.links[2].seat == 1;
    if (has_gate && (!planned.links[2].is_stand_in || (*planned.links[1].step.tier)->info().stage))
      terms.declaration =
          terms.declaration.with(Details::of({{"gate", planned.links[2].step.terms.declaration.json()}}));
    return terms;
  }

  std::string declines(const Resident& problem, const Batch& shapes) override {
    Parts parts(problem);
    return plan(parts, case_of(shapes)).declined;
  }

  size_t workspace_bytes(const Resident& problem, const Batch& shapes) override {
    Parts parts(problem);
    return plan(parts, case_of(shapes)).workspace_bytes;
  }

  std::unique_ptr<TierState> prepare(const Resident& problem, int copy) override {
    auto state = std::make_unique<State>();
    state->copy = copy;
    state->shared = shared_[&problem].lock();
    if (copy == 0 || !state->shared) shared_[&problem] = state->shared = std::make_shared<Shared>(problem, tiers_);
    state->shared->copies = copy + 1;
    return state;
  }

  std::vector<int64_t> warm_up(TierState* state) override {
    Shared& shared = *static_cast<State*>(state)->shared;
    std::set<int64_t> sizes = {smallest_batch};
    for (size_t seat = 0; seat < seats_.size(); ++seat) {
      for (const auto* pieces : {&pipelines_[seat]->first, &pipelines_[seat]->second}) {
        for (const DispatchPiece& piece : *pieces) {
          const std::vector<int64_t> own = (*piece.tier)->warm_up(piece.tier->state(shared.parts.of_seat(seat, 1), 0));
          sizes.insert(own.begin(), own.end());
          if (piece.choice.first > 0) sizes.insert(piece.choice.first);
        }
      }
    }
    return {sizes.begin(), sizes.end()};
  }

  void launch(TierState* state, Batch& batch) override {
    const auto& [copy, shared] = static_cast<State*>(state)->held();
    const Case which = case_of(batch);
    const std::tuple key(batch.tokens, batch["x"].stride, batch["logits"].dtype);
    if (!shared.plans.contains(key)) shared.plans[key] = plan(shared.parts, which);
    const Batch offered = batch;
    for (size_t i = 0; i < batch.signature->size(); ++i) {
      if ((*batch.signature)[i].role == Role::output) batch.views.at(i) = {};
    }
    for (const Link& link : shared.plans.at(key).links) {
      if (link.is_stand_in && batch["ids"]) continue;
      const Resident& part = shared.parts.residents().at(link.seat);
      link.step.tier->state(part, shared.copies - 1);  // so that none is prepared during a capture
      require_readable(link, part, batch);
      launch_link(link, link.step.tier->state(part, copy), offered, batch);
    }
  }

 private:
  // By all the copies of one problem's weights.
  struct Shared {
    Shared(const Resident& whole, OpenTiers& owner) : parts(whole), tiers(owner) {}
    Shared(const Shared&) = delete;
    Shared& operator=(const Shared&) = delete;
    ~Shared() {
      for (const Resident& part : parts.residents()) tiers.forget_states(part);
    }

    Parts parts;
    OpenTiers& tiers;
    int copies = 0;
    std::map<std::tuple<int64_t, int64_t, DType>, ChainPlan> plans;
  };
  struct State : TierState {
    std::pair<int, Shared&> held() const { return {copy, *shared}; }
    int copy = 0;
    std::shared_ptr<Shared> shared;
  };

  static Case case_of(const Batch& batch) {
    return {.batch_size = batch.tokens,
            .settings = {{{"logits", batch["logits"].dtype}}, batch["x"].stride, batch.pdl}};
  }

  ChainPlan plan(Parts& parts, const Case& whole) const {
    ChainPlan all;
    for (size_t seat = 0; seat < seats_.size(); ++seat) {
      const Case which{seats_[seat].tier, seats_[seat].stage, whole.batch_size, whole.settings};
      const Resident& part = parts.of_seat(seat, whole.batch_size);
      CallPlan own(*pipelines_[seat], part, which);
      if (!own.declined.empty()) return {.declined = fmt::format("{} declines: {}", which.tier, own.declined)};
      for (PlannedStep& step : own.steps) {
        const TensorSpec* ids = find_tensor(step.terms.signature, "ids");
        if (ids != nullptr && ids->shape.columns != part.settings().number(seat == 1 ? "rule/top_k" : "top_k"))
          return {.declined = which.tier + " adds slots for shared experts, which a prologue has no room for"};
        constexpr size_t alignment = 256;
        const size_t bytes = (*step.tier)->workspace_bytes(part, step.shapes(which));
        const bool is_stand_in = &step != &own.steps.front() && !own.second_named;
        all.links.push_back({std::move(step), seat, all.workspace_bytes, is_stand_in});
        all.workspace_bytes += (bytes + alignment - 1) / alignment * alignment;
      }
    }
    return all;
  }

  // It reads what the links before it left in `batch`, and leaves its own results there.
  static void launch_link(const Link& link, TierState* state, const Batch& offered, Batch& batch) {
    const Signature& signature = link.step.terms.signature;
    Batch own = batch;
    own.step = link.step.name;
    own.signature = &signature;
    own.workspace = static_cast<std::byte*>(batch.workspace) + link.workspace_offset;
    for (size_t i = 0; i < signature.size(); ++i) {
      const TensorSpec& spec = signature[i];
      View& view = own.views.at(i) =
          spec.role == Role::output ? offered[spec.name] : batch[spec.name == "hidden" ? "x" : spec.name];
      if (!spec.offered) view = {};
      if (spec.role == Role::output) view.rows = spec.shape.rows;
    }
    (*link.step.tier)->launch(state, own);
    for (size_t i = 0; i < signature.size(); ++i) {
      if (is_result(signature[i].role)) *batch.find(signature[i].name) = own.views.at(i);
    }
  }

  // A tier may have returned memory of its own, and logits of another type than it was offered.
  static void require_readable(const Link& link, const Resident& part, const Batch& batch) {
    const TensorSpec& spec = *first_input(link.step.terms.signature);
    const View given = batch[spec.name == "hidden" ? "x" : spec.name];
    View wanted = spec.shape;
    if (given && spec.name == "logits" && given.dtype != wanted.dtype) {
      const Terms retyped = (*link.step.tier)->terms(part, {.settings = {{{spec.name, given.dtype}}}});
      wanted.dtype = first_input(retyped.signature)->shape.dtype;
    }
    const bool is_dense = given.rows < 2 || given.stride == given.columns;
    const auto text = [](const View& view) {
      return fmt::format("{} [{}, {}]", name_of(view.dtype), view.rows, view.columns);
    };
    if (given && given.dtype == wanted.dtype && given.rows == wanted.rows && given.columns == wanted.columns &&
        (spec.strided || is_dense))
      return;
    throw TierCrash(fmt::format("its {} reads {} as {}, and the tier before it returned {}{}", link.step.name,
                                spec.phrase(), text(wanted), given ? text(given) : "none",
                                is_dense ? "" : " with gaps between rows"));
  }

  std::array<StageTiers, 3> stages_ = {norm_tiers(), route_tiers(), align_tiers()};
  OpenTiers tiers_;
  Seats seats_;
  std::vector<Pipeline*> pipelines_;
  TierInfo info_;
  std::map<const Resident*, std::weak_ptr<Shared>> shared_;
};

}  // namespace

std::unique_ptr<Tier> make_chain(const std::string& name, rl_tier_opener opener) {
  return std::make_unique<ChainTier>(name, opener);
}

}  // namespace routerlab
