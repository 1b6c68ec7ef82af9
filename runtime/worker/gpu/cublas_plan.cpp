#include "runtime/worker/gpu/cublas_plan.h"

namespace routerlab {
namespace {

// What torch 2.11 offers cuBLASLt for a product with a bias. The heuristic's choice depends on the offer: with more it
// picks a slower tile for gpt-oss-120b at 2,048 tokens, which would flatter every kernel that is held against it.
constexpr size_t workspace_bytes_with_bias = size_t{1} << 20;

void check(cublasStatus_t status, const char* doing) {
  if (status != CUBLAS_STATUS_SUCCESS) throw TierCrash(std::string(cublasLtGetStatusName(status)) + " while " + doing);
}

template <class Value>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute, const Value& value) {
  check(cublasLtMatmulDescSetAttribute(operation, attribute, &value, sizeof value), "describing the product");
}

template <class Value>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute, const Value& value) {
  check(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof value), "setting a preference");
}

}  // namespace

CublasHandle make_cublas_handle() {
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle), "starting cuBLASLt");
  return CublasHandle(handle);
}

CublasAlgorithm with_split(CublasAlgorithm algorithm, int32_t parts) {
  const uint32_t scheme = parts > 1 ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE : CUBLASLT_REDUCTION_SCHEME_NONE;
  check(cublasLtMatmulAlgoConfigSetAttribute(&algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &parts, sizeof parts),
        "splitting the sums");
  check(cublasLtMatmulAlgoConfigSetAttribute(&algorithm, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, &scheme, sizeof scheme),
        "splitting the sums");
  return algorithm;
}

// cuBLAS is column-major, so it sees each of our matrices transposed.
CublasPlan::Layout CublasPlan::layout_of(const View& view) {
  const cudaDataType type = view.dtype == DType::bf16   ? CUDA_R_16BF
                            : view.dtype == DType::fp16 ? CUDA_R_16F
                                                        : CUDA_R_32F;
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, type, view.columns, view.rows, view.stride), "describing a matrix");
  return Layout(layout);
}

CublasPlan::CublasPlan(cublasLtHandle_t handle, const View& hidden, const View& weight, const View& logits,
                       bool has_bias)
    : handle_(handle),
      hidden_(layout_of(hidden)),
      weight_(layout_of(weight)),
      logits_(layout_of(logits)),
      alignment_(alignment_of(hidden)) {
  cublasLtMatmulDesc_t operation = nullptr;
  check(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describing the product");
  operation_.reset(operation);
  set(operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (has_bias) set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  const std::vector<CublasAlgorithm> favourite =
      algorithms(has_bias ? workspace_bytes_with_bias : cublas_workspace_bytes, 1);
  if (!favourite.empty()) algorithm_ = favourite.front();
}

std::vector<CublasAlgorithm> CublasPlan::algorithms(size_t workspace_bytes, int most) const {
  cublasLtMatmulPreference_t preference = nullptr;
  check(cublasLtMatmulPreferenceCreate(&preference), "making a preference");
  const gpu::Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owned_preference(preference);
  set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace_bytes});
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_);
  // The other schemes keep the partial sums of a split in the output's type.
  set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  std::vector<cublasLtMatmulHeuristicResult_t> results(most);
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(handle_, operation_.get(), weight_.get(), hidden_.get(), logits_.get(),
                                     logits_.get(), preference, most, results.data(), &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "choosing an algorithm");
  std::vector<CublasAlgorithm> listed;
  for (int index = 0; index < found; ++index) listed.push_back(results[index].algo);
  return listed;
}

bool CublasPlan::adopt(const CublasAlgorithm& algorithm) {
  cublasLtMatmulHeuristicResult_t needs{};
  const cublasStatus_t status = cublasLtMatmulAlgoCheck(handle_, operation_.get(), weight_.get(), hidden_.get(),
                                                        logits_.get(), logits_.get(), &algorithm, &needs);
  const bool suits = status == CUBLAS_STATUS_SUCCESS && needs.workspaceSize <= cublas_workspace_bytes;
  if (suits) algorithm_ = algorithm;
  return suits;
}

void CublasPlan::run(const void* hidden, const void* weight, const void* bias, void* logits, void* workspace,
                     void* stream) const {
  if (!algorithm_) throw TierCrash("cuBLASLt has no algorithm for this alignment");
  const float one = 1;
  const float zero = 0;
  if (bias != nullptr) set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  check(cublasLtMatmul(handle_, operation_.get(), &one, weight, weight_.get(), hidden, hidden_.get(), &zero, logits,
                       logits_.get(), logits, logits_.get(), &*algorithm_, workspace, cublas_workspace_bytes,
                       static_cast<cudaStream_t>(stream)),
        "multiplying");
}

}  // namespace routerlab
