"""What an estimated model adds to the error of a fit: noise, bias and guesses."""
