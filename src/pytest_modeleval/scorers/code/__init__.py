"""Scorers for replies that are code. Those for Rust are in `pytest_modeleval.rust`.

python.py           `python_tests`: runs the reply and the row's tests in the sandbox
python_solution.py  takes the code to run out of the reply
python_job.py       checks the row's tests, and describes them to the harness in `sandbox/python_harness.py`
edits.py            `edits_only`: the reply changes few lines of the code that it was given
"""
