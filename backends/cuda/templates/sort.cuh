// ---- Sorting ----

template <class T>
__device__ inline bool is_less_with_nan_last(T a, T b) { return a < b || (b != b && a == a); }

// Ties go by position, which makes the sort stable, and leaves no two items equal.
template <class Key, class Position, bool Descending>
struct alignas(2 * (sizeof(Key) > sizeof(Position) ? sizeof(Key) : sizeof(Position))) Keyed {
  Key key;
  Position position;

  __device__ bool precedes(Keyed other) const {
    const Key a = Descending ? other.key : key, b = Descending ? key : other.key;
    return is_less_with_nan_last(a, b) || (!is_less_with_nan_last(b, a) && position < other.position);
  }
};

// The block sorts `count` items with a bitonic network. Every comparison puts the earlier item
// first, so those that reach past the end can be left out.
template <class Item, class Key, class Keep>
__device__ inline void sort_run(Index first, int count, Key key, Keep keep) {
  Item *items = reinterpret_cast<Item *>(dynamic_shared);
  for (int at = threadIdx.x; at < count; at += blockDim.x) {
    items[at].key = key(first + at);
    items[at].position = first + at;
  }
  for (int sorted = 1; sorted < count; sorted *= 2) {
    for (int distance = sorted; distance > 0; distance /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; 2 * pair - (pair & (distance - 1)) < count; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (distance - 1));
        const int high = low ^ (distance == sorted ? 2 * sorted - 1 : distance);
        if (high >= count) continue;
        const Item a = items[low], b = items[high];
        if (b.precedes(a)) items[low] = b, items[high] = a;
      }
    }
  }
  __syncthreads();
  for (int at = threadIdx.x; at < count; at += blockDim.x) keep(first + at, items[at]);
}

// Sorted runs merge in pairs. An item moves past as many of the other run's as precede it.
template <class Item, class Keep>
__device__ inline void merge_item(const Item *row, Index length, Index run, Index own, Keep keep) {
  const Item item = row[own];
  const Index other = (own / run ^ 1) * run, count = greatest(0, least(run, length - other));
  const Index passed = bisect(count, [&](Index at) { return row[other + at].precedes(item); });
  keep(own / (2 * run) * (2 * run) + own % run + passed, item);
}
