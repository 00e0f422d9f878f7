# Each instance counts its starts in a SQLite file on its volume, which outlives restarts, updates and the job.
#   paceline apply -f examples/stateful.yaml && paceline rollout restart ledger && paceline logs ledger
kind: Job
name: ledger
type: stateful
instances: 2
resources: {cpu: 0.1, memory: 64Mi}
readiness_probe: {exec: test -e "$PACELINE_VOLUME/ready-$PACELINE_ATTEMPT", period: 500ms}
command:
  - python3
  - -c
  - |
    import os, pathlib, signal, sqlite3

    volume = pathlib.Path(os.environ["PACELINE_VOLUME"])
    with sqlite3.connect(volume / "ledger.db") as db:
        db.execute("create table if not exists starts (at text)")
        db.execute("insert into starts values (datetime())")
    (starts,) = db.execute("select count(*) from starts").fetchone()
    print(f"start {starts} of {os.environ['PACELINE_NAME']}", flush=True)
    (volume / f"ready-{os.environ['PACELINE_ATTEMPT']}").touch()
    signal.pause()
