"""How closely one model's answers agree with another's, and the samples on which that is measured."""
