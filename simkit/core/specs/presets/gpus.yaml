# Rates are the makers' dense peaks, with 32-bit accumulation. Memory is what CUDA reports, which is less than
# the nominal size. Cards without NVLink reach each other over PCIe. Between nodes, each GPU has the
# network card of the maker's own server.
a10g: {
  memory_gib: 21.98, bandwidth_gb_per_s: 600, compute_capability: 8.6,
  bf16_tflops: 70, int8_tflops: 140, fp32_tflops: 31.2,
  host_link_gb_per_s: 25, link_gb_per_s: 32, link_latency_us: 6}
a40: {
  memory_gib: 44.35, bandwidth_gb_per_s: 696, compute_capability: 8.6,
  bf16_tflops: 149.7, int8_tflops: 299.3, fp32_tflops: 37.4,
  host_link_gb_per_s: 25, link_gb_per_s: 32, link_latency_us: 6}
a100-40gb: {
  memory_gib: 39.39, bandwidth_gb_per_s: 1555, compute_capability: 8.0,
  bf16_tflops: 312, int8_tflops: 624, fp32_tflops: 19.5,
  host_link_gb_per_s: 25, link_gb_per_s: 300, link_latency_us: 5}
a100-80gb: {
  memory_gib: 79.15, bandwidth_gb_per_s: 2039, compute_capability: 8.0,
  bf16_tflops: 312, int8_tflops: 624, fp32_tflops: 19.5,
  host_link_gb_per_s: 25, link_gb_per_s: 300, link_latency_us: 5}
a100-80gb-pcie: {
  memory_gib: 79.15, bandwidth_gb_per_s: 1935, compute_capability: 8.0,
  bf16_tflops: 312, int8_tflops: 624, fp32_tflops: 19.5,
  host_link_gb_per_s: 25, link_gb_per_s: 32, link_latency_us: 6}
b200: {
  memory_gib: 178.35, bandwidth_gb_per_s: 7700, compute_capability: 10.0,
  bf16_tflops: 2250, fp8_tflops: 4500, int8_tflops: 4500, fp4_tflops: 9000, fp32_tflops: 75,
  host_link_gb_per_s: 50, link_gb_per_s: 900, link_latency_us: 7, node_link_gb_per_s: 50}
b300: {
  memory_gib: 267.69, bandwidth_gb_per_s: 7750, compute_capability: 10.3,
  bf16_tflops: 2250, fp8_tflops: 4500, int8_tflops: 153.5, fp4_tflops: 14000, fp32_tflops: 75,
  host_link_gb_per_s: 50, link_gb_per_s: 900, link_latency_us: 7, node_link_gb_per_s: 100}
# Four to a tray, in a rack whose NVLink switches join 72.
gb200: {
  memory_gib: 184.0, bandwidth_gb_per_s: 8000, compute_capability: 10.0,
  bf16_tflops: 2500, fp8_tflops: 5000, int8_tflops: 5000, fp4_tflops: 10000, fp32_tflops: 80,
  host_link_gb_per_s: 180, link_gb_per_s: 900, link_latency_us: 7, gpus_per_node: 4, node_link_gb_per_s: 900}
h20: {
  memory_gib: 95.0, bandwidth_gb_per_s: 4000, compute_capability: 9.0,
  bf16_tflops: 148, fp8_tflops: 296, int8_tflops: 296, fp32_tflops: 44,
  host_link_gb_per_s: 50, link_gb_per_s: 450, link_latency_us: 5, node_link_gb_per_s: 25}
h100-sxm: {
  memory_gib: 79.18, bandwidth_gb_per_s: 3350, compute_capability: 9.0,
  bf16_tflops: 989, fp8_tflops: 1979, int8_tflops: 1979, fp32_tflops: 67,
  host_link_gb_per_s: 50, link_gb_per_s: 450, link_latency_us: 5, node_link_gb_per_s: 50}
h200-sxm: {
  memory_gib: 139.81, bandwidth_gb_per_s: 4800, compute_capability: 9.0,
  bf16_tflops: 989, fp8_tflops: 1979, int8_tflops: 1979, fp32_tflops: 67,
  host_link_gb_per_s: 50, link_gb_per_s: 450, link_latency_us: 5, node_link_gb_per_s: 50}
l4: {
  memory_gib: 21.95, bandwidth_gb_per_s: 300, compute_capability: 8.9,
  bf16_tflops: 121, fp8_tflops: 242, int8_tflops: 242, fp32_tflops: 30.3,
  host_link_gb_per_s: 25, link_gb_per_s: 32, link_latency_us: 6}
l40s: {
  memory_gib: 44.39, bandwidth_gb_per_s: 864, compute_capability: 8.9,
  bf16_tflops: 362.05, fp8_tflops: 733, int8_tflops: 733, fp32_tflops: 91.6,
  host_link_gb_per_s: 25, link_gb_per_s: 32, link_latency_us: 6}
mi300x: {
  memory_gib: 191.98, bandwidth_gb_per_s: 5300,
  bf16_tflops: 1307.4, fp8_tflops: 2614.9, int8_tflops: 2614.9, fp32_tflops: 163.4,
  host_link_gb_per_s: 50, link_gb_per_s: 448, link_latency_us: 10, node_link_gb_per_s: 50}
rtx-3090: {
  memory_gib: 23.58, bandwidth_gb_per_s: 936, compute_capability: 8.6,
  bf16_tflops: 71, int8_tflops: 284, fp32_tflops: 35.6,
  host_link_gb_per_s: 25, link_gb_per_s: 32, link_latency_us: 6}
rtx-4090: {
  memory_gib: 23.5164794921875, bandwidth_gb_per_s: 1008, compute_capability: 8.9,
  bf16_tflops: 165.2, fp8_tflops: 330.3, int8_tflops: 660.6, fp32_tflops: 82.6,
  host_link_gb_per_s: 25, link_gb_per_s: 32, link_latency_us: 6}
rtx-5090: {
  memory_gib: 31.36, bandwidth_gb_per_s: 1792, compute_capability: 12.0,
  bf16_tflops: 209.5, fp8_tflops: 419, int8_tflops: 838, fp4_tflops: 1676, fp32_tflops: 104.8,
  host_link_gb_per_s: 50, link_gb_per_s: 64, link_latency_us: 6}
rtx-a6000: {
  memory_gib: 47.54, bandwidth_gb_per_s: 768, compute_capability: 8.6,
  bf16_tflops: 154.8, int8_tflops: 309.7, fp32_tflops: 38.7,
  host_link_gb_per_s: 25, link_gb_per_s: 32, link_latency_us: 6}
rtx-pro-6000: {
  memory_gib: 94.97, bandwidth_gb_per_s: 1597, compute_capability: 12.0,
  bf16_tflops: 467.8, fp8_tflops: 935.6, int8_tflops: 935.6, fp4_tflops: 1871.2, fp32_tflops: 117,
  host_link_gb_per_s: 50, link_gb_per_s: 64, link_latency_us: 6}
