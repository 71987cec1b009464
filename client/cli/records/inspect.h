// `kiln inspect`: what a record holds, for people and for programs. Thread-safe.

#pragma once

#include <ostream>

#include "core/record/record.h"

namespace kiln {

// A summary, and the module tree as a table. With `statistics`, also each tensor's Statistics.
void PrintRecord(const Record& record, bool statistics, std::ostream& out);

// The same as one JSON object, whose fields docs/records.md lists.
void PrintRecordAsJson(const Record& record, bool statistics, std::ostream& out);

}  // namespace kiln
