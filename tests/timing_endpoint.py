"""A stand-in for vLLM's timing endpoint, on loopback. It sums up builds as that one's source describes."""

from collections import defaultdict
from statistics import quantiles
from urllib.parse import parse_qs, urlsplit

from tests.rest_api import LoopbackServer

BUILDS_KEPT = 20


def preview(line):
    return line[:80].replace("'", "").replace('"', "").replace("$", "")


def p80(values):
    return quantiles(values, n=5, method="inclusive")[3] if len(values) > 1 else values[0]


class TimingEndpoint(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.url = f"{self.origin}/api/timings/latest"
        self.builds = defaultdict(list)  # By step key. Each has the milliseconds of (preview, test id).
        self.faults = {}  # By step key: a function of the request, whose answer replaces the reply.

    def add_build(self, key, spans):
        """Each span is a preview, a test's id and its seconds. A build that has a test twice is left out."""
        times = {(label, test): seconds * 1000 for label, test, seconds in spans}
        if len(times) == len(spans):
            self.builds[key].append(times)

    def route(self, request):
        query = {name: values[0] for name, values in parse_qs(urlsplit(request.path).query).items()}
        key = query["stepKey"]
        if key in self.faults and (answer := self.faults[key](request)):
            return answer
        if not self.builds[key]:
            return 404, {"error": "No passing build"}, {}
        return 200, {"stepKey": key, "setupMs": 60_000, "files": self.files(key, int(query["testsOverMs"]))}, {}

    def files(self, key, tests_over_ms):
        totals = defaultdict(lambda: defaultdict(float))
        tests = defaultdict(lambda: defaultdict(list))
        for number, build in enumerate(self.builds[key][-BUILDS_KEPT:]):
            for (label, test), took in build.items():
                listing = label, test.partition("::")[0]
                totals[listing][number] += took
                tests[listing][test].append(took)
        files = []
        for (label, file), by_build in totals.items():
            entry = {
                "command": label,
                "file": file,
                "observedMs": p80(list(by_build.values())),
                "builds": len(by_build),
            }
            if entry["observedMs"] > tests_over_ms:
                entry["tests"] = [
                    {"nodeid": test, "observedMs": p80(took)} for test, took in tests[label, file].items()
                ]
            files.append(entry)
        return files
