from tests.oracle import control_cases, detection_cases  # noqa: F401 (they add their cases)
