<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jest tests" tests="4" failures="0" errors="0" time="1.526">
  <testsuite name="cart" errors="0" failures="0" skipped="1" timestamp="2026-12-31T09:17:04" time="1.163" tests="3">
    <testcase classname="cart adds" name="cart adds" time="0.202" file="web/unit/a.test.js">
    </testcase>
    <testcase classname="cart later" name="cart later" time="0" file="web/unit/a.test.js">
      <skipped/>
    </testcase>
    <testcase classname="cart flaky" name="cart flaky" time="0.101" file="web/unit/a.test.js">
    </testcase>
    <testcase classname="cart todo" name="cart todo" time="0" file="web/unit/a.test.js">
    </testcase>
  </testsuite>
  <testsuite name="undefined" errors="0" failures="0" skipped="0" timestamp="2026-12-31T09:17:06" time="0.337" tests="1">
    <testcase classname=" b" name=" b" time="0.3" file="web/unit/b.test.js">
    </testcase>
  </testsuite>
</testsuites>
