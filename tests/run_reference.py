"""Runs one of Paddle's test files under `oarlock python`, and fails if it passed without checking anything."""

import argparse
import importlib.util
import sys
import unittest
from pathlib import Path

from oarlock import backends

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--tests", type=int, help="how many must run")
    parser.add_argument("--place", help="a device that must launch at least one kernel for each test")
    options = parser.parse_args()
    spec = importlib.util.spec_from_file_location(options.file.stem, options.file)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    driver = options.place and backends.backend(options.place).driver
    before = driver and driver.launched
    result = unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromModule(module))
    assert result.wasSuccessful() and not result.skipped, result.skipped
    assert result.testsRun == (options.tests or result.testsRun) > 0, f"{result.testsRun} tests ran"
    if driver:
        print(f"{driver.launched - before} kernels were launched on {driver.name}")
        assert driver.launched - before >= result.testsRun
