# The fence forgets what it finds, so a batch whose reply was lost is applied again.
s/", fence = ?, holder = ? WHERE/", state = 'fenced', fence = ?, holder = ? WHERE/
