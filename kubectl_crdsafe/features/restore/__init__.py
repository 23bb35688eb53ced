"""`backup`, `restore` and `move`: saving objects, and putting them back or into another CRD.

An object that is created again has a new uid, and the garbage collector deletes whatever still names the old
one as its owner. Much of the order of things here follows from that.
"""
