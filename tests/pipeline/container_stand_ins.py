"""Runs a step as the container plugins would, by the rules in their sources. A container is a cleared environment."""

import os
import shlex
import subprocess

from tests.harness import Finished, interpolated

DEFAULT_SHELL = ["/bin/sh", "-e", "-c"]


def docker_call(step, name, options, job_env, image_entrypoint):
    """The container's words and variables."""
    own = step.get("commands", step.get("command", []))
    own = own if isinstance(own, str) else "\n".join(own)
    assert not (own and options.get("command")), "Can't use both a step level command and the command parameter"
    entrypoint = options["entrypoint"].split() if "entrypoint" in options else list(image_entrypoint)
    has_no_shell = not own or (name == "docker" and "entrypoint" in options)
    shell = options.get("shell", [] if has_no_shell else DEFAULT_SHELL) or []
    words = [*entrypoint, *shell, *([own] if own else options["command"])]

    env = dict(job_env) if options.get("propagate-environment") else {}
    for item in options.get("environment", []):
        variable, equals, value = item.partition("=")
        if equals or variable in job_env:
            env[variable] = value if equals else job_env[variable]
    return [interpolated(str(word)) for word in words], env


def pod_call(step, options, job_env, default_interposer):
    """The agent runs within the pod, so the command gets the job's variables, and the image's entrypoint is unused."""
    container = {}
    for pod in ("podSpec", "podSpecPatch"):
        container |= options.get(pod, {"containers": [{}]})["containers"][0]
    command = [interpolated(word) for word in container.get("command", [])]
    arguments = [interpolated(word) for word in container.get("args", [])]
    if not command:
        script = interpolated("\n".join(step["commands"]))
    elif options.get("commandParams", {}).get("interposer", default_interposer) == "vector":
        script = shlex.join(command + arguments)
    else:
        script = " ".join(["\n".join(command), *map(shlex.quote, arguments)])
    return ["/bin/sh", "-ec", script], job_env


def run_step(project, step, path, *, image_entrypoint=(), default_interposer="buildkite", fail=""):
    """Every job of the step. `path` is the image's PATH."""
    ((plugin, options),) = step["plugins"][0].items()
    name = plugin.partition("#")[0]
    jobs = []
    for index in range(step.get("parallelism", 1)):
        job_env = dict(step.get("env", {}))
        if "parallelism" in step:
            job_env |= {"BUILDKITE_PARALLEL_JOB": str(index), "BUILDKITE_PARALLEL_JOB_COUNT": str(step["parallelism"])}
        if name == "kubernetes":
            words, env = pod_call(step, options, job_env, default_interposer)
        else:
            words, env = docker_call(step, name, options, job_env, image_entrypoint)
        log = project.write("ran.log", "")
        env |= {"PATH": f"{path}:{os.defpath}", "RAN": str(log), "FAIL": fail}
        done = subprocess.run(words, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        jobs.append(Finished(done.returncode, log.read_text().splitlines(), done.stdout + done.stderr))
    return jobs
