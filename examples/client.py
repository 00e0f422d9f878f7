"""Submit a job from Python and print its output. Needs a running `paceline up`."""

from paceline import Client

with Client() as client:
    client.apply(
        {"kind": "Job", "name": "squares", "instances": 3, "command": "echo $((PACELINE_INSTANCE * PACELINE_INSTANCE))"}
    )
    job = client.wait("squares")
    for output in client.logs("squares"):
        print(f"instance {output.run.instance}: {output.data.decode()}", end="")
    print(job.name, job.state)
