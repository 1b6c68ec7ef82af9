#include "core/model/norm.h"

#include "core/support/names.h"

namespace routerlab {

void validate(const Norm& norm, std::string_view owner) {
  if (!(norm.epsilon >= 0 && norm.epsilon <= 1))
    throw bad_input("the epsilon of {} is {}: it must be from 0 to 1", owner, norm.epsilon);
  if (norm.gain_offset != 0 && norm.gain_offset != 1)
    throw bad_input("the gain offset of {} is {}: it must be 0, or 1 for a gain of 1 + g", owner, norm.gain_offset);
  if (!(norm.scale >= 1e-4 && norm.scale <= 1e3))
    throw bad_input("the scale of {} is {}: it must be from 0.0001 to 1000", owner, norm.scale);
}

std::string describe_norm(const Norm& norm) {
  return fmt::format("{} rows {} a residual, {} gain{}, epsilon {:g}{}", name_of(norm.x.dtype()),
                     norm.residual ? "with" : "without", name_of(norm.gain.dtype()),
                     norm.gain_offset != 0 ? " of 1 + g" : "", norm.epsilon,
                     norm.scale != 1 ? fmt::format(", scale {:g}", norm.scale) : "");
}

}  // namespace routerlab
