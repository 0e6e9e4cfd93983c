split_within: [a_check.py]
