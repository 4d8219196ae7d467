// Which entries are plotted.
