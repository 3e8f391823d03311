package policy

// InfoOf lets the tests that know the catalog check it.
var InfoOf = infoOf
