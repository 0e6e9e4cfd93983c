<?xml version="1.0" encoding="UTF-8"?>
<testsuite xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="https://maven.apache.org/surefire/maven-surefire-plugin/xsd/surefire-test-report.xsd" version="3.0.2" name="org.acme.FooTest" time="1.885" tests="6" errors="0" skipped="0" failures="5">
  <testcase name="broken" classname="org.acme.FooTest" time="0.142">
    <failure type="java.lang.AssertionError"></failure>
    <rerunFailure type="java.lang.AssertionError">
      <stackTrace></stackTrace>
    </rerunFailure>
    <rerunFailure type="java.lang.AssertionError">
      <stackTrace></stackTrace>
    </rerunFailure>
  </testcase>
  <testcase name="flaky" classname="org.acme.FooTest" time="0.201">
    <flakyFailure type="java.lang.AssertionError">
      <stackTrace></stackTrace>
    </flakyFailure>
    <flakyFailure type="java.lang.AssertionError">
      <stackTrace></stackTrace>
    </flakyFailure>
  </testcase>
</testsuite>