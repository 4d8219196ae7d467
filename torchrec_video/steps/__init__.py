"""What a loop gives for a step: its pictures, its results and its flags."""
