from tests.system.steadiness.stalling import HeldReply, frozen


def test_watchers_that_stop_reading_hold_up_nobody_and_miss_nothing(user):
    # Far more than a pipe and a socket hold.
    reply = HeldReply(user, user.agent(), chunks=100, chunk_bytes=100_000)
    stopped, lively = reply.watcher(), reply.watcher()
    with frozen(stopped):
        reply.release()
        reply.read_to_end(lively)
        assert reply.submitter.poll() is None
    reply.read_to_end(stopped)
    reply.read_to_end(reply.submitter)
