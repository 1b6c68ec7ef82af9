// The flags of router-fixture import.
#pragma once

#include "fixtures/import.h"

namespace CLI {
class App;
}

namespace routerlab::cli {

// The request is filled in as `app` parses, so it must outlive that.
void add_import_flags(CLI::App& app, ImportRequest& request);

// Prints the name, type and shape of each tensor.
void list_tensors(const ImportRequest& request);

}  // namespace routerlab::cli
