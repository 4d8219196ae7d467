// The frames that the plots show.
