"""Validation and array helpers that know nothing of the estimators."""
