"""Domain-independent utilities: arrays, kernels, errors, validation and compute budgets."""
