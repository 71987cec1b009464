"""Whole models in their own libraries, for the environments of tests/envs."""
