"""Commands from one node of a task to another, for launchers that would use ssh.

The two programs here are run by their paths, and need the standard library only. `dial` asks the
other node's agent, which joins it to that node's `door`. After one byte that says so, the caller
sends standard input, and gets frames: a kind, a length and the bytes. The last is the exit status.
"""
