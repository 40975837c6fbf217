"""Speed and quality of skcredal beside its peers. Run ``python -m benchmarks -h``."""
