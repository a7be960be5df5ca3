"""Execution of methods: the result cache, comparisons and the worker pool."""
