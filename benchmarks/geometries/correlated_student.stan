parameters { vector[10] x; }
model { x ~ multi_student_t(3, zeros_vector(10), add_diag(rep_matrix(0.9, 10, 10), 0.1)); }
