<?xml version="1.0" encoding="UTF-8"?>
<testsuites tests="12" failures="1" errors="0" time="2.494722">
	<testsuite tests="10" failures="1" skipped="1" time="0.120000" name="example.test/m/a" timestamp="2026-12-25T14:00:58Z">
		<properties>
			<property name="go.version" value="go1.26.8 linux/amd64"></property>
		</properties>
		<testcase classname="example.test/m/a" name="TestFlaky" time="0.100000">
			<failure message="Failed" type="">=== RUN   TestFlaky&#xA;--- FAIL: TestFlaky (0.10s)&#xA;</failure>
		</testcase>
		<testcase classname="example.test/m/a" name="TestSkipped" time="0.000000">
			<skipped message="=== RUN   TestSkipped&#xA;    a_test.go:5: slow&#xA;--- SKIP: TestSkipped (0.00s)&#xA;"></skipped>
		</testcase>
		<testcase classname="example.test/m/a" name="TestNested/g/x" time="0.100000"></testcase>
		<testcase classname="example.test/m/a" name="TestNested/g/y" time="0.100000"></testcase>
		<testcase classname="example.test/m/a" name="TestNested/g" time="0.200000"></testcase>
		<testcase classname="example.test/m/a" name="TestNested" time="0.200000"></testcase>
		<testcase classname="example.test/m/a" name="TestSideBySide/x" time="0.300000"></testcase>
		<testcase classname="example.test/m/a" name="TestSideBySide/y" time="0.300000"></testcase>
		<testcase classname="example.test/m/a" name="TestSideBySide" time="0.000000"></testcase>
		<testcase classname="example.test/m/a" name="TestFlaky" time="0.100000"></testcase>
	</testsuite>
	<testsuite tests="2" failures="0" time="0.419000" name="example.test/m/b" timestamp="2026-12-25T14:00:58Z">
		<properties>
			<property name="go.version" value="go1.26.8 linux/amd64"></property>
		</properties>
		<testcase classname="example.test/m/b" name="TestOne" time="0.400000"></testcase>
		<testcase classname="example.test/m/b" name="TestTwo" time="0.400000"></testcase>
	</testsuite>
	<testsuite tests="0" failures="0" time="0.000000" name="example.test/m/empty" timestamp="2026-12-25T14:00:59Z">
		<properties>
			<property name="go.version" value="go1.26.8 linux/amd64"></property>
		</properties>
	</testsuite>
</testsuites>