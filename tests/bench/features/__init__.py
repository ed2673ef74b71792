"""The figures on single features' pages in docs/, taken with the tests' fixtures.

No file's name starts with `test_`, so pytest runs one only when it is named: `tests/run tests/bench/features/FILE -s`.
"""
