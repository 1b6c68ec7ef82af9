// The router's part of a result: its errors against FP64. docs/results.md describes them as JSON.
#pragma once

#include "core/model/outputs.h"
#include "core/results/details.h"

namespace routerlab {

// T is the sum of |x w| over a dot product, plus |bias|, and u is 2^-24.
struct LogitErrors {
  int64_t count = 0;
  double rms = 0;
  double max_absolute = 0;
  double max_ut = 0;
  int64_t max_ulp = 0;  // of the declared precision
  double max_share_of_tolerance = 0;
};

// Expert sets against FP64's. Padding rows and rows that are not finite are left out.
struct RoutingAgreement {
  int64_t tokens = 0;
  int64_t same = 0;
  int64_t near_ties = 0;
  int64_t faults = 0;
  double max_near_tie_margin = 0;
};

// Against FP64's weights for the experts that the tier chose.
struct WeightErrors {
  int64_t count = 0;
  double max_absolute = 0;
  double max_relative = 0;
};

// The details of a tier. Those of a case are max_logit_error and max_weight_error, and that of a profile's run is
// logits_dtype.
struct RouteDetails {
  Precision precision;
  Declaration declaration;
  std::optional<LogitErrors> logit_errors;  // the worst of all cases
  std::optional<RoutingAgreement> routing;  // the worst case
  std::optional<WeightErrors> weight_errors;

  static RouteDetails of(const Details& details);
  Details packed() const;
  // What outputs that pass have lost: "18 of 4,096 tokens change experts, and weights are off by up to 0.01".
  std::string cost_text() const;
};

// Of further tokens.
void add_errors(LogitErrors& total, const LogitErrors& more);
void add_errors(RoutingAgreement& total, const RoutingAgreement& more);
void add_errors(WeightErrors& total, const WeightErrors& more);

}  // namespace routerlab
