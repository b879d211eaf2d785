//! Has no code. A check of one feature of ours selects this package too, so that `syn` and a few
//! other crates keep their features. Otherwise each check would rebuild all that lies above them.
