// kiln.v1.Training.

#pragma once

#include <span>

#include "server/call/route.h"

namespace kiln {

std::span<const Method> TrainingMethods();

}  // namespace kiln
