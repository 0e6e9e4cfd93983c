format: 1
share: true
steps:
  tests:
    tests: ["true *"]
    together: [[true first, true second], [t/a_check.py, t/b_check.py]]
    apart: [[t/c_check.py, t/d_check.py]]
