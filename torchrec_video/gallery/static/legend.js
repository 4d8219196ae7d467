// A plot's names and values at the cursor.
