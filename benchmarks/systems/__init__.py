"""One adapter per system. Each is imported only in that system's own processes, and supplies:

TITLE, DISTRIBUTION       its name in the report, and the package whose version is reported
FEATURES                  which of "sessions", "steps" and stored "results" it offers
FAST                      whether it drains several thousand tasks a second, and so needs more work to be timed well
COMPLETED                 SQL giving one row, the session, for each task whose success is committed
install(url)              creates the schema in an empty database, which each run copies
connect(url)              an async context manager for a client: `enqueue(job)`, `enqueue_many(jobs)`, one commit each
work(url, plan, journal)  runs a worker for ever, whose handler works inside `journal.running(number)`

To add a peer, add its file here and its package to peers.in, and compile peers.txt again.
"""
