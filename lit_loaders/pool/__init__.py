"""The worker processes, and the scheduling of their tasks. This package knows nothing of images.

Three kinds of process take part. They exchange `messages` over a `channel`, and share the memory of an `arena`.

    the main process        pool, session, preparer                asks for work items, and collects their results
    the supervisor          supervisor, scheduler, worker_handle   cuts work items into tasks, and replaces workers
    each worker             worker                                 runs tasks
"""
