// ---- Elements ----

// NVRTC has no <type_traits>.
template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <bool Test, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool Test, class A, class B> using Either = typename Choice<Test, A, B>::Type;

// Neighbouring elements, which one instruction loads or stores.
template <class T, int Width>
struct alignas(sizeof(T) * Width) Pack {
  static constexpr int width = Width;
  T lanes[Width];
};

template <int Width, class T>
__device__ inline Pack<T, Width> load(const T *from) {
  return *reinterpret_cast<const Pack<T, Width> *>(from);
}

template <class T, int Width>
__device__ inline void store(T *to, Pack<T, Width> pack) {
  *reinterpret_cast<Pack<T, Width> *>(to) = pack;
}

template <class To, class From>
__device__ inline To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void *>(&to), &from, sizeof to);
  return to;
}

// To the type that arithmetic is done in, and back. The 16-bit floats have their own.
template <class T>
__device__ inline T widen(T x) { return x; }

template <class T, class Wide>
__device__ inline T narrow(Wide x) { return T(x); }

// Integers wrap, which C++ promises only of unsigned ones.
template <class T>
using Wrapping = Either<is_same<T, float> || is_same<T, double>, T,
                        Either<sizeof(T) == 8, uint64_t, uint32_t>>;

template <class T>
__device__ inline T add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }

template <class T>
__device__ inline T subtract(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }

template <class T>
__device__ inline T multiply(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }

// These never merge with an addition, so a result does not depend on what was fused.
__device__ inline float multiply(float a, float b) { return __fmul_rn(a, b); }
__device__ inline double multiply(double a, double b) { return __dmul_rn(a, b); }

// NaN if either operand is.
template <class T>
__device__ inline T maximum(T a, T b) { return a > b || a != a ? a : b; }

template <class T>
__device__ inline T minimum(T a, T b) { return a < b || a != a ? a : b; }

template <class T>
__device__ inline bool is_negative(T x) { return T(-1) < T(1) && int64_t(x) < 0; }

template <class T>
__device__ inline T negative(T x) { return subtract(T(0), x); }

template <class T>
__device__ inline T absolute(T x) { return is_negative(x) ? negative(x) : x; }

template <class T>
__device__ inline T quotient(Run run, T a, T b) {
  if (b != 0) return is_negative(b) && b == T(-1) ? negative(a) : T(a / b);
  run.fail(DIVISION_BY_ZERO);
  return 0;
}

template <class T>
__device__ inline T residue(Run run, T a, T b) {
  return subtract(a, multiply(quotient(run, a, b), b));
}

template <class T>
__device__ inline T power(T base, T exponent) {
  // A reciprocal truncates to zero, unless the base is 1 or -1.
  if (is_negative(exponent)) return absolute(base) != 1 ? T(0) : exponent & 1 ? base : T(1);
  T result = 1;
  for (; exponent; exponent >>= 1, base = multiply(base, base)) {
    if (exponent & 1) result = multiply(result, base);
  }
  return result;
}

template <class T>
__device__ inline T left_shift(T x, T count) {
  return uint64_t(count) < 8 * sizeof(T) ? T(Wrapping<T>(x) << count) : T(0);
}

template <class T>
__device__ inline T right_shift(T x, T count) {
  return uint64_t(count) < 8 * sizeof(T) ? T(x >> count) : is_negative(x) ? T(-1) : T(0);
}

__device__ inline int32_t shift_down(int32_t x, int32_t count) { return x >> count; }

__device__ inline int32_t multiply_high(int32_t a, int32_t b) {
  return int32_t((int64_t(a) * b + 0x80000000ll) >> 32);
}

// Towards zero, saturating at 64 bits and then wrapping. NaN gives zero.
template <class T, class Float>
__device__ inline T truncated(Float x) {
  constexpr Float limit = 9223372036854775808.0;
  if constexpr (is_same<T, uint64_t>) {
    return x >= 2 * limit ? ~uint64_t(0) : x > 0 ? uint64_t(x) : 0;
  } else {
    constexpr int64_t largest = ~uint64_t(0) >> 1;
    return T(x >= limit ? largest : x <= -limit ? -largest - 1 : x == x ? int64_t(x) : 0);
  }
}
