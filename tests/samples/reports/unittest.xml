<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
	<testsuite name="test_u.TestUnit-20261225140053" tests="2" file="test_u.py" time="0.305" timestamp="2026-12-25T14:00:54" failures="1" errors="0" skipped="0">
		<testcase classname="test_u.TestUnit" name="test_sub" time="0.305" timestamp="2026-12-25T14:00:54" file="test_u.py" line="3"/>
		<testcase classname="test_u.TestUnit" name="test_bad (n=0)" time="0.000" timestamp="0001-01-01T00:00:00" file="test_u.py" line="7">
			<failure type="AssertionError" message=""><![CDATA[Traceback (most recent call last):
  File "/src/tests/test_u.py", line 12, in test_bad
    assert n
AssertionError
]]></failure>
		</testcase>
	</testsuite>
	<testsuite name="unittest.case._SubTest-20261225140053" tests="2" file="unittest/case.py" time="0.626" timestamp="2026-12-25T14:00:54" failures="0" errors="0" skipped="2">
		<testcase classname="test_u.TestUnit" name="test_bad (n=2)" time="0.324" timestamp="2026-12-25T14:00:54" file="test_u.py" line="7">
			<skipped type="skip" message="x"/>
		</testcase>
		<testcase classname="test_u.TestUnit" name="test_part_skipped (n=2)" time="0.302" timestamp="2026-12-25T14:00:54" file="test_u.py" line="13">
			<skipped type="skip" message="x"/>
		</testcase>
	</testsuite>
</testsuites>
