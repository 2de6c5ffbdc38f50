/* A shared library reads its own bundle's data, even if another has a bundle of the same name. */
#if defined(__PIC__) && !defined(__PIE__)
@DEFINITIONS@
#endif
