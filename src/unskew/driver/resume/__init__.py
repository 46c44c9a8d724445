"""`resume=True`: a journal of finished work, and the runner that skips it."""
