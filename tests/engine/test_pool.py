"""Workers that import ahead of need."""

from edgebake.engine.pool import Pool

STAGE = "edgebake.compiler.onnx.stages:slim"


def test_only_a_living_worker_is_asked_to_import_ahead():
    pool = Pool(2)
    try:
        (ended := pool.take("plain")).stop()  # as one is after the user's code
        pool.prepare("plain", [STAGE])
        living = pool.take("plain")
        pool.prepare("plain", [STAGE])

        assert (ended.knows, living.knows) == (set(), {STAGE})
    finally:
        pool.close()
