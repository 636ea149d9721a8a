"""The Stan functions that `runtime.host` implements.

They are listed here because the compiler does not import NumPy, and so cannot inspect that package.
"""

_FUNCTIONS_BY_MODULE = {
    "shapes": """
        append_array append_col append_row block col csr_extract csr_extract_u csr_extract_v
        csr_extract_w csr_matrix_times_vector csr_to_dense_matrix diag_matrix diagonal head
        identity_matrix rep_array rep_matrix rep_row_vector rep_vector reverse row segment sub_col
        sub_row symmetrize_from_lower_tri tail to_array_2d to_matrix to_row_vector to_vector
        uniform_simplex
    """,
    "reductions": """
        columns_dot_product columns_dot_self cumulative_sum distance dot_product dot_self
        log_softmax log_sum_exp max mean min norm1 norm2 prod quantile rank rows_dot_product
        rows_dot_self sd softmax sort_asc sort_desc sort_indices_asc sort_indices_desc
        squared_distance sum variance
    """,
    "algebra": """
        add_diag chol2inv cholesky_decompose crossprod determinant diag_post_multiply
        diag_pre_multiply generalized_inverse inverse inverse_spd log_determinant
        log_determinant_spd matrix_exp matrix_exp_multiply matrix_power mdivide_left
        mdivide_left_spd mdivide_left_tri_low mdivide_right mdivide_right_spd
        mdivide_right_tri_low multiply_lower_tri_self_transpose quad_form quad_form_diag
        quad_form_sym scale_matrix_exp_multiply tcrossprod trace trace_dot trace_gen_quad_form
        trace_quad_form
    """,
    "spectra": """
        eigendecompose_sym eigenvalues_sym eigenvectors_sym qr qr_Q qr_R qr_thin qr_thin_Q
        qr_thin_R singular_values svd svd_U svd_V
    """,
    "complexes": "fft fft2 inv_fft inv_fft2 norm polar proj to_complex",
    "covariances": """
        gp_dot_prod_cov gp_exp_quad_cov gp_exponential_cov gp_matern32_cov gp_matern52_cov
        gp_periodic_cov
    """,
}

BUILTINS = {
    name: f"host.{module}.{name}"
    for module, names in _FUNCTIONS_BY_MODULE.items()
    for name in names.split()
}

# Library helpers whose translated loops would take cubic time in the size of their last argument, a
# matrix.
HELPERS = {"factor_symmetric": "host.rules.factorize_cholesky"}

# A 1-D array has no orientation, so these functions receive vectors as 2-D arrays.
NEEDS_ORIENTATION = (
    "append_col",
    "append_row",
    "columns_dot_product",
    "columns_dot_self",
    "rows_dot_product",
    "rows_dot_self",
    "to_matrix",
)

# Name prefixes, each followed by _array, _int_array, _vector or _row_vector.
FILL_PREFIXES = ("linspaced", "one_hot", "ones", "zeros")

# The phase of a complex eigenvector or singular vector depends on Stan's exact iteration.
REAL_ONLY = frozenset(("eigendecompose_sym", "eigenvectors_sym", "svd", "svd_U", "svd_V"))

_NUMPY_UFUNCS = (
    "abs acos acosh asin asinh atan atanh conj cos cosh exp log log10 sin sinh sqrt tan tanh"
)
COMPLEX_ELEMENTWISE = {name: f"np.{name}" for name in _NUMPY_UFUNCS.split()} | {
    "arg": "np.angle",
    "get_imag": "np.imag",
    "get_real": "np.real",
    "pow": "np.power",
}
