"""`unstick`: explains a deletion that hangs, and clears it with the least force.

A deletion hangs on a finalizer that nobody removes, or on an obstacle outside its objects, such as a dead
webhook. Each round makes a diagnosis, a decision on each cause in it, and then the steps that were agreed.
"""
