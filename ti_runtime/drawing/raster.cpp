// Draws into the arrays of `raster.Raster`. Pixel (i, j) has its centre at (i + 0.5, j + 0.5), and j runs upwards.
// Any float may be huge or NaN. The caller has checked the indices.

struct Target {
  float (*pixels)[4];
  float* depths;  // larger is nearer, from 0 to 1; null for drawing in two dimensions
  int width, height;
};

struct Light { float position[3], colour[3]; };

struct Shading {  // in the camera's coordinates
  const Light* lights;
  int count;  // -1 for colours as they are
  int two_sided;
  float ambient[3];
};

union Vertex {
  struct { float x, y, z, w, colour[4], position[3], normal[3]; };  // the first four in clip space
  float all[14];
};

struct Stroke { float x0, y0, x1, y1, radius, colour[3]; };
struct Ball { float x, y, pixels, position[3], radius, colour[4]; };
struct Span { int begin, end; };

static float least(float a, float b) { return a < b ? a : b; }
static float most(float a, float b) { return a > b ? a : b; }
static float root(float a) { return __builtin_sqrtf(a); }
static float dot(const float* a, const float* b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

// The pixels whose centres lie in [low, high).
static Span span(double low, double high, int size) {
  if (!(low < high && low < size && high > 0)) return {0, 0};
  return {low < 0 ? 0 : (int)__builtin_ceil(low - 0.5), high > size ? size : (int)__builtin_ceil(high - 0.5)};
}

static void shade(float* pixel, const Shading& how, const float* colour, const float* position, const float* normal) {
  float light[3] = {1, 1, 1};
  if (how.count >= 0)
    for (int c = 0; c < 3; c++) light[c] = how.ambient[c];
  for (int k = 0; k < how.count; k++) {
    float way[3];
    for (int c = 0; c < 3; c++) way[c] = how.lights[k].position[c] - position[c];
    float share = dot(way, normal) / root(dot(way, way) * dot(normal, normal));
    share = most(how.two_sided ? __builtin_fabsf(share) : share, 0);
    for (int c = 0; c < 3; c++) light[c] += share * how.lights[k].colour[c];
  }
  // As in Taichi, only what is lit can be seen through.
  float opacity = how.count >= 0 && colour[3] < 1 ? most(colour[3], 0) : 1;
  for (int c = 0; c < 3; c++) {
    float own = colour[c] * light[c];
    pixel[c] = opacity == 1 ? own : opacity * least(own, 1) + (1 - opacity) * least(pixel[c], 1);
  }
  pixel[3] = 1;
}

static bool is_seen(const Target& target, long at, float depth) {
  if (!target.depths) return true;
  if (!(depth > target.depths[at] && depth <= 1)) return false;
  target.depths[at] = depth;
  return true;
}

static Vertex between(const Vertex& a, const Vertex& b, float share) {
  Vertex mixed;
  for (int k = 0; k < 14; k++) mixed.all[k] = a.all[k] + share * (b.all[k] - a.all[k]);
  return mixed;
}

// How far it lies beyond the near plane.
static float beyond(const Vertex& vertex) { return vertex.w - vertex.z; }

static void fill(const Target& target, const Shading& how, const Vertex& a, const Vertex& b, const Vertex& c) {
  const Vertex* corners[3] = {&a, &b, &c};
  double x[3], y[3], left = 1e300, right = -1e300;
  for (int k = 0; k < 3; k++) {
    x[k] = ((double)corners[k]->x / corners[k]->w + 1) * 0.5 * target.width;
    y[k] = ((double)corners[k]->y / corners[k]->w + 1) * 0.5 * target.height;
    left = x[k] < left ? x[k] : left, right = x[k] > right ? x[k] : right;
  }
  double area = (x[1] - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (y[1] - y[0]);
  if (area == 0 || !__builtin_isfinite(area)) return;
  Span columns = span(left, right, target.width);
  for (int i = columns.begin; i < columns.end; i++) {
    double px = i + 0.5, low = 1e300, high = -1e300;
    for (int k = 0; k < 3; k++) {
      // From left to right, so that two triangles get the same crossing of the edge that they share, and leave no gap.
      int next = (k + 1) % 3, from = x[k] < x[next] ? k : next, to = k + next - from;
      if (!(x[from] <= px && px < x[to])) continue;
      double crossing = y[from] + (px - x[from]) / (x[to] - x[from]) * (y[to] - y[from]);
      low = crossing < low ? crossing : low, high = crossing > high ? crossing : high;
    }
    Span rows = span(low, high, target.height);
    for (int j = rows.begin; j < rows.end; j++) {
      double py = j + 0.5;
      double second = ((px - x[0]) * (y[2] - y[0]) - (x[2] - x[0]) * (py - y[0])) / area;
      double third = ((x[1] - x[0]) * (py - y[0]) - (px - x[0]) * (y[1] - y[0])) / area;
      float sa = (1 - second - third) / a.w, sb = second / b.w, sc = third / c.w;
      long at = (long)i * target.height + j;
      if (!is_seen(target, at, sa * a.z + sb * b.z + sc * c.z)) continue;
      Vertex here;
      float scale = 1 / (sa + sb + sc);
      for (int k = 4; k < 14; k++) here.all[k] = a.all[k] + (sb * (b.all[k] - a.all[k]) + sc * (c.all[k] - a.all[k])) * scale;
      shade(target.pixels[at], how, here.colour, here.position, here.normal);
    }
  }
}

extern "C" void triangles(const Target* target, const Shading* how, const Vertex* vertices, const int* indices, long count) {
  for (long n = 0; n < count; n++, indices += 3) {
    Vertex kept[4];
    int size = 0;
    for (int k = 0; k < 3; k++) {
      const Vertex &a = vertices[indices[k]], &b = vertices[indices[(k + 1) % 3]];
      if (beyond(a) >= 0) kept[size++] = a;
      if (beyond(a) >= 0 && beyond(b) < 0) kept[size++] = between(a, b, beyond(a) / (beyond(a) - beyond(b)));
      if (beyond(a) < 0 && beyond(b) >= 0) kept[size++] = between(b, a, beyond(b) / (beyond(b) - beyond(a)));
    }
    for (int k = 2; k < size; k++) fill(*target, *how, kept[0], kept[k - 1], kept[k]);
  }
}

// Bands with square ends, `width` pixels wide.
extern "C" void lines(const Target* target, const Shading* how, const Vertex* vertices, const int* indices, long count, float width) {
  for (long n = 0; n < count; n++, indices += 2) {
    Vertex a = vertices[indices[0]], b = vertices[indices[1]];
    if (!(beyond(a) >= 0 || beyond(b) >= 0)) continue;
    if (beyond(a) < 0) a = between(b, a, beyond(b) / (beyond(b) - beyond(a)));
    else if (beyond(b) < 0) b = between(a, b, beyond(a) / (beyond(a) - beyond(b)));
    float dx = (b.x / b.w - a.x / a.w) * target->width, dy = (b.y / b.w - a.y / a.w) * target->height;
    float scale = width / root(dx * dx + dy * dy);
    Vertex corners[4] = {a, a, b, b};
    for (int k = 0; k < 4; k++) {
      float side = (k & 1 ? scale : -scale) * corners[k].w;
      corners[k].x -= side * dy / target->width, corners[k].y += side * dx / target->height;
    }
    fill(*target, *how, corners[0], corners[1], corners[2]);
    fill(*target, *how, corners[1], corners[2], corners[3]);
  }
}

// Discs that are lit, and hide each other, as spheres. `lens` has the four numbers of the projection that turn z into
// a depth, and then the signs of its x and y.
extern "C" void balls(const Target* target, const Shading* how, const Ball* all, long count, const float* lens) {
  for (const Ball* ball = all; ball < all + count; ball++) {
    Span columns = span(ball->x - ball->pixels, ball->x + ball->pixels, target->width);
    for (int i = columns.begin; i < columns.end; i++) {
      float u = (i + 0.5f - ball->x) / ball->pixels, half = root(most(1 - u * u, 0)) * ball->pixels;
      Span rows = span(ball->y - half, ball->y + half, target->height);
      for (int j = rows.begin; j < rows.end; j++) {
        float v = (j + 0.5f - ball->y) / ball->pixels, position[3];
        float normal[3] = {u * lens[4], v * lens[5], root(most(1 - u * u - v * v, 0))};
        for (int c = 0; c < 3; c++) position[c] = ball->position[c] + ball->radius * normal[c];
        long at = (long)i * target->height + j;
        if (is_seen(*target, at, (lens[0] * position[2] + lens[1]) / (lens[2] * position[2] + lens[3])))
          shade(target->pixels[at], *how, ball->colour, position, normal);
      }
    }
  }
}

// Lines with round ends, whose outermost pixel fades. One of no length is a disc.
extern "C" void strokes(const Target* target, const Stroke* all, long count) {
  for (const Stroke* stroke = all; stroke < all + count; stroke++) {
    double x0 = stroke->x0, y0 = stroke->y0, dx = stroke->x1 - x0, dy = stroke->y1 - y0, radius = stroke->radius;
    double square = dx * dx + dy * dy;
    if (!__builtin_isfinite(square)) continue;
    auto within = [](double share) { return share > 0 ? share < 1 ? share : 1 : 0; };
    Span columns = span((dx < 0 ? x0 + dx : x0) - radius, (dx < 0 ? x0 : x0 + dx) + radius, target->width);
    for (int i = columns.begin; i < columns.end; i++) {
      double px = i + 0.5 - x0;  // Only the part of the line within a radius of this column can reach it.
      double first = dx ? within((px - radius) / dx) * dy : 0, last = dx ? within((px + radius) / dx) * dy : dy;
      Span rows = span(y0 + (first < last ? first : last) - radius, y0 + (first < last ? last : first) + radius, target->height);
      for (int j = rows.begin; j < rows.end; j++) {
        double py = j + 0.5 - y0, along = square ? within((px * dx + py * dy) / square) : 0;
        float ox = px - along * dx, oy = py - along * dy, cover = within(radius - root(ox * ox + oy * oy));
        if (cover == 0) continue;
        float* pixel = target->pixels[(long)i * target->height + j];
        for (int c = 0; c < 4; c++) {
          float own = c < 3 ? stroke->colour[c] : 1;
          pixel[c] = cover == 1 ? own : pixel[c] + cover * (own - pixel[c]);
        }
      }
    }
  }
}

// A byte for each channel, in the same order. Truncation must not lose a level to the error of a float.
extern "C" void pack(const float* __restrict values, unsigned char* __restrict out, long count, long rounds) {
  for (long k = 0; k < count; k++) {
    float level = least(most(values[k], 0), 1) * 255;
    out[k] = (int)(rounds ? __builtin_rintf(level) : level + 1e-3f);
  }
}
